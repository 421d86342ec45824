"""`python -m pygmbr.recommend model_dir=runs/a/model output=recs.parquet`."""

import gc

from pygmbr.cli.recommend import main

if __name__ == "__main__":
    # Importing torch creates many objects and little garbage. These calls keep the cycle collector
    # from traversing them repeatedly during the imports, and again at exit.
    gc.set_threshold(500_000)
    main()
    gc.freeze()
