from tests.train.schedules import brief_descent  # noqa: F401
