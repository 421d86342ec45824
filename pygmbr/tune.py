"""`python -m pygmbr.tune model=bcipm,lightgcn dataset=yelp`: tune models with equal budgets."""

from pygmbr.cli.tune import main

if __name__ == "__main__":
    main()
