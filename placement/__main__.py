from placement.cli.main import main

main()
