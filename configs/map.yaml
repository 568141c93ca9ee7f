# A map of made-up points, in which sparse squares are merged: popmask tables configs/map.yaml
name: towns
data:
  source: {population: mixture, dimensions: 2, components: 5, rows: 20000}
methods:
  - {method: grid_map, x: x1, y: x2, size: 0.25, threshold: 10, treatment: coarsen}
  - {method: grid_map, x: x1, y: x2, size: 0.25, threshold: 10, treatment: smooth}
  - {method: grid_map, x: x1, y: x2, size: 0.25, threshold: 10, treatment: suppress}
publish: {method: grid_map}
