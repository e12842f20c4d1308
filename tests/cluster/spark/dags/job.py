"""The Spark application: its one task takes more memory than an executor's pod may have."""

if __name__ == "__main__":
    from pyspark import SparkContext

    SparkContext().parallelize([2 << 30], 1).map(lambda size: len(b"x" * size)).collect()
