"""Write the model that the tests load into later releases. Run it with XGBoost 3.0."""

from pathlib import Path

import numpy as np
import pandas as pd
import xgboost as xgb

assert xgb.__version__.startswith("3.0.")
codes = np.arange(40) % 4
X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, [3, 1, 0, 2])})
model = xgb.XGBRegressor(
    n_estimators=1, learning_rate=1, reg_lambda=0, base_score=0, enable_categorical=True
)
model.fit(X, 10 * codes).save_model(Path(__file__).with_name("xgboost-3.0.json"))
