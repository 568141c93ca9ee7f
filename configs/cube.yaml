# The unit cube, with its radius made independent of its angles.
name: cube
data:
  source: {population: cube, rows: 5000}
marking:
  map: spherical
  marked: [radius]
methods: [population]
