from popmask.cli import main

main()
