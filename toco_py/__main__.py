from toco_py.cli import main

raise SystemExit(main())
