import sys

from facepin.cli import main

sys.exit(main())
