from hwnn.cli import main

raise SystemExit(main())
