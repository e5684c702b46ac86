lease:
  token: token-abcde:notarealtoken
  namespace: nodegate
  duration: 15s
  storeTimeout: 1m
