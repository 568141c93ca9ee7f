# The bivariate normal of Frey et al., masked along an axis turned by 15 degrees. The release includes a
# model, so recipients can draw as many rows as they like with `popmask sample`.
name: normal
data:
  source: {population: normal, rho: 2.5, gamma: 15, rows: 20000}
methods: [population]
publish:
  disclose_marking: true
