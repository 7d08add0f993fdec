"""Model builders. Each takes the folder to fill as its first argument. They import TensorFlow; the race does not."""
