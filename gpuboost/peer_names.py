"""What XGBoost, LightGBM, CatBoost and scikit-learn call our parameters, objectives and metrics.

The error for an unknown name uses these tables to suggest ours. Names listed under "" get no suggestion: they have no
counterpart here, but are spelt like something that means another thing.
"""

from gpuboost.utils.suggestions import by_alias

PARAMETERS = by_alias(
    {
        "objective": "loss loss_function application",
        "n_estimators": "num_boost_round num_round num_rounds num_iterations num_trees iterations max_iter n_iter",
        "learning_rate": "eta shrinkage_rate",
        "max_depth": "depth",
        "max_leaves": "num_leaves max_leaf_nodes",
        "max_bin": "max_bins border_count",
        "categorical_features": "cat_features categorical_feature categorical_column",
        "reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
        "reg_alpha": "lambda_l1 l1_regularization",
        "gamma": "min_split_loss min_split_gain min_gain_to_split",
        "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian min_hessian",
        "min_samples_leaf": "min_child_samples min_data_in_leaf min_data",
        "monotone_constraints": "monotonic_cst",
        "interaction_constraints": "interaction_cst",
        "subsample": "bagging_fraction sub_row",
        "colsample_bytree": "feature_fraction sub_feature",
        "colsample_bylevel": "rsm",
        "colsample_bynode": "feature_fraction_bynode max_features",
        "random_state": "seed random_seed",
        "class_weight": "class_weights is_unbalance auto_class_weights",
        "quantile_alpha": "quantile",
        "eval_metric": "metric metrics scoring feval",
        "early_stopping_rounds": "early_stopping early_stopping_round n_iter_no_change od_wait",
        "verbose": "verbosity verbose_eval silent",
        "device": "device_type task_type gpu_id",
        "n_jobs": "nthread num_threads thread_count",
        "folds": "nfold",
        "": "min_samples_split subsample_freq subsample_for_bin bagging_freq bagging_seed feature_fraction_seed "
        "min_data_in_bin min_data_per_group max_cat_threshold max_samples alpha monotone_constraints_method",
    }
)
OBJECTIVES = by_alias(
    {
        "reg:squarederror": "regression regression_l2 l2 mse rmse squared_error reg:linear",
        "reg:absoluteerror": "regression_l1 l1 mae absolute_error",
        "reg:pseudohubererror": "huber",
        "reg:quantileerror": "quantile",
        "count:poisson": "poisson",
        "reg:gamma": "gamma",
        "reg:tweedie": "tweedie",
        "reg:logistic": "cross_entropy xentropy",
        "binary:logistic": "binary logloss log_loss",
        "multi:softprob": "multiclass softmax",
        "rank:ndcg": "lambdarank",
    }
)
METRICS = by_alias(
    {
        "rmse": "l2 mse l2_root mean_squared_error root_mean_squared_error",
        "rmsle": "mean_squared_log_error root_mean_squared_log_error",
        "mae": "l1 mean_absolute_error",
        "mape": "mean_absolute_percentage_error",
        "mphe": "huber",
        "pinball": "mean_pinball_loss",
        "poisson-nloglik": "poisson",
        "poisson-deviance": "mean_poisson_deviance",
        "gamma-nloglik": "gamma",
        "gamma-deviance": "mean_gamma_deviance",
        "tweedie-nloglik": "tweedie",
        "logloss": "log_loss binary_logloss cross_entropy",
        "mlogloss": "multi_logloss multiclass",
        "error": "binary_error accuracy",
        "merror": "multi_error",
        "auc": "roc_auc roc_auc_ovr_weighted",
        "aucpr": "average_precision prauc pr_auc",
        "map": "mean_average_precision",
        "": "median_absolute_error max_error",
    }
)
