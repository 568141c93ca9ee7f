# A circular moving average is masked already, whichever frequencies are marked. With `trend: 3` it is not.
name: moving-average
data:
  source: {population: moving_average, length: 8, coefficients: [1, 0.5], trend: 0, rows: 3000}
marking:
  map: fourier
  marked: [f1, f2]
methods: [swap]
