"""How much does a cancer-imaging model lose at a hospital it has never seen?"""
