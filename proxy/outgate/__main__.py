from outgate._cli import main

main()
