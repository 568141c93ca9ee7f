# A small study, to see what one gives.
name: quick
populations:
  - name: normal
    source: {population: normal, rho: 2.5}
    markings:
      35 degrees: {map: linear, angle: 35, marked: [z1]}
target_rows: [30, 100, 300]
methods: [{method: augmentation, form: plain}, {method: transport, map: linear}, recovery]
seeds: 5
draws: 20000
