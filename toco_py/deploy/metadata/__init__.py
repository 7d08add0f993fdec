"""A file that an app can use: metadata, labels, and the inputs and outputs that its libraries take."""
