"""``python -m gym_specs``."""

from gym_specs._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
