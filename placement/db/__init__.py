"""Engine set-up, tables, transactions and migrations. The only place that knows the dialect."""
