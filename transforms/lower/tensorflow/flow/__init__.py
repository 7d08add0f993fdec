"""TF1's control flow: Switch, Merge and frames become the If and While nodes of TF2."""
