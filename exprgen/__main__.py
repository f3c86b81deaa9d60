from exprgen.cli import main

main()
