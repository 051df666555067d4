import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where any library's import could find a file.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from ecmem.cli.main import main

    sys.exit(main())
