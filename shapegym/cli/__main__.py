from shapegym.cli import main

main()
