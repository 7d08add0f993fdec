"""The forms that recurrent layers take on microcontrollers: the fused LSTM, or a loop that needs little RAM."""
