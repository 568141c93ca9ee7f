# Does driving the GAN with M help only where M is nearer T than white noise is? That is below 23.9 degrees.
name: angles
methods:
  - {method: gan, noise: unit}
  - {method: augmentation, form: plain}
  - {method: gan, noise: unit, steps: 70}
  - {method: augmentation, form: plain, steps: 70}
seeds: 20
draws: 20000
populations:
  - name: normal
    source: {population: normal, rho: 2.5}
    markings:
      5 degrees: {map: linear, angle: 5, marked: [z1]}
      15 degrees: {map: linear, angle: 15, marked: [z1]}
      35 degrees: {map: linear, angle: 35, marked: [z1]}
      45 degrees: {map: linear, angle: 45, marked: [z1]}
