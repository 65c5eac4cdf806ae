from spectre.cli import main

main()
