"""What several families of rules ask of a job: which ranks get somewhere, and with what."""
