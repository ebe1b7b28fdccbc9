from taskagents._cli import main

main()
