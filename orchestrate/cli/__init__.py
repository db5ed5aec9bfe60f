"""Commands and views. This layer renders what the store holds and decides nothing."""
