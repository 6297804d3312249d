from catchfm.cli import main

main()
