from streamprof.cli import main

main()
