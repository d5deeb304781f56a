"""Django's transactions, connections and tasks. Django itself is imported only by the modules in here."""
