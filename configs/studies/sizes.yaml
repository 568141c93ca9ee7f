# Error and leak against the target's size, and how each distance ranks the estimates.
name: sizes
methods: [gan, {method: augmentation, form: plain}, {method: transport, form: plain}, {method: hybrid, form: plain}, recovery]
target_rows: [30, 300, 3000]
seeds: 5
draws: 50000
distances: true
populations:
  - name: normal
    source: {population: normal, rho: 2.5}
    markings:
      35 degrees: {map: linear, angle: 35, marked: [z1]}
  - name: mixture
    source: {population: mixture, dimensions: 6}
    markings:
      x1 and x2: {marked: [x1, x2]}
