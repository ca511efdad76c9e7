import sys

from tensorscope.frontends.cli import main

sys.exit(main())
