"""`python -m pygmbr.serve model_dir=models/shop port=8000`."""

from pygmbr.cli.serve import main

if __name__ == "__main__":
    main()
