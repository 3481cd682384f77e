import importlib.util

# These tests are all extras, and the environment for the others has no PyTorch.
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["*"]
