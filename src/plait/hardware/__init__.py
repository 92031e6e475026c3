"""From functions to hardware: schedules, Verilog, proofs, and array programs as circuits."""
