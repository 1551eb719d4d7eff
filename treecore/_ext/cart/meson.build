extensions += {'cart': ['_bagging', '_cart']}
