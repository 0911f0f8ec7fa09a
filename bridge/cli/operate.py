from cyclopts import App

app = App()
