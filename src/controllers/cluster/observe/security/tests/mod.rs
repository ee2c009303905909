mod names;
mod secrets;
