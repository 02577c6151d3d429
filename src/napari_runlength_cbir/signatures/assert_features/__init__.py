"""The signature methods "assert" and "assert-lung", after Kak and Pavlopoulou."""
