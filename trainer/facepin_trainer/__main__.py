from facepin_trainer.cli import main

raise SystemExit(main())
