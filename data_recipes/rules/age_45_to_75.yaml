description: Everyone aged 45 to 75.
when:
  age: {min: 45, max: 75}
