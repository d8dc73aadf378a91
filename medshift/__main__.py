from medshift.cli import main

raise SystemExit(main())
