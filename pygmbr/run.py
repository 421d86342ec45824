"""`python -m pygmbr.run model=bcipm dataset=yelp`: train, evaluate and save a model."""

from pygmbr.cli.run import main

if __name__ == "__main__":
    main()
