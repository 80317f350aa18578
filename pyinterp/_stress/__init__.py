"""`pyinterp stress`, and the driver and watchdog that it shares with the checkout's stress/."""
