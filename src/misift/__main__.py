from misift.cli import main

main()
