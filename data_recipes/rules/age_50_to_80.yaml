description: Everyone aged 50 to 80.
when:
  age: {min: 50, max: 80}
