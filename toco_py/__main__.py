from toco_py.cli import run_and_exit

run_and_exit()
