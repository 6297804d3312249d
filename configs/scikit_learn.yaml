base: logistic_regression
