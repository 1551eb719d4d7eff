extensions += {
  'cart': [
    '_grower',
    '_growth',
    '_medians',
    '_out_of_bag',
    '_prune',
    '_quantiles',
    '_ranks',
    '_sampling',
    '_scan',
    '_sort',
    '_sources',
    '_splitter',
    '_subsets',
    '_summary',
    '_workspace',
  ],
}
