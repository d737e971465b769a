"""A partial evaluator from Python statements to a tensor graph. It sees every read, call and store, and refuses
whatever it does not understand, so nothing that it assumes can go stale.
"""
