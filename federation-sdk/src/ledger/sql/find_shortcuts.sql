SELECT federation.find_shortcuts($1)
